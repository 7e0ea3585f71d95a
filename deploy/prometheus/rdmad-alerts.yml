# Name this file under rule_files in prometheus.yml, and scrape the daemons as the job "rdmad".
groups:
  - name: rdmad
    rules:
      - alert: RdmadDown
        expr: up{job="rdmad"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer; see systemctl status rdmad"
      - alert: RdmadPortDown
        expr: rdmad_port_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.instance }} is down; run rdmactl doctor"
      - alert: RdmadDirectoryDown
        expr: rdmad_directory_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost the directory; rdmactl status says why"
      - alert: RdmadPortFlapping
        expr: increase(rdmad_port_flaps_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.instance }} flaps; check its cable"
      - alert: RdmadPacketLoss
        expr: >-
          rate(rdmad_packets_lost_total[5m]) > 0.01 * rate(rdmad_packets_sent_total[5m])
          and rate(rdmad_packets_lost_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} loses over 1% of its packets; run rdmactl mesh"
      # These three need probe_peers.
      - alert: RdmadFabricLoss
        # A node that dies loses probes until its lease ends. That leaves the window before this fires.
        expr: rate(rdmad_probes_lost_total[5m]) > 0.005 * rate(rdmad_probes_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.instance }} loses {{ $labels.size }} probes; run rdmactl mesh"
      - alert: RdmadFabricPathDown
        expr: rdmad_probe_silent_peers > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.instance }} cannot reach some nodes; rdmactl events names them"
      - alert: RdmadFabricSlow
        # The times include waking two engines, so the limit is far above a fabric's own.
        expr: histogram_quantile(0.5, rate(rdmad_probe_round_trip_seconds_bucket[5m])) > 0.0025
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Round trips from port {{ $labels.port }} of {{ $labels.instance }} take over 2.5 ms; run rdmactl mesh"
      - alert: RdmadPeersTimingOut
        expr: increase(rdmad_peer_timeouts_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Peers of {{ $labels.instance }} keep timing out; rdmactl events names them"
      - alert: RdmadDrops
        # The reasons left out are part of normal retransmission.
        expr: rate(rdmad_drops_total{reason!~"duplicate|stale_stream|stale_generation"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops packets for {{ $labels.reason }}; see rdmactl top"
      - alert: RdmadLinkErrors
        expr: rate(rdmad_port_stat_total{name=~"symbol_error|port_rcv_errors"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.instance }} counts {{ $labels.name }}; check its cable"
      - alert: RdmadEngineSaturated
        expr: rate(rdmad_engine_seconds_total{state="working"}[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Engine {{ $labels.engine }} of {{ $labels.instance }} is full; add to --cpus"
      - alert: RdmadCertificateExpiring
        expr: rdmad_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a week; renew it"
      - alert: RdmadCertificateUnusable
        expr: rdmad_certificate_usable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its TLS files; rdmactl status says why"
