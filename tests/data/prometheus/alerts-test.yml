# For `promtool test rules`: every alert fires for the sick host, and none for the well one.
rule_files: [../../../deploy/prometheus/rdmad-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="rdmad",instance="sick"}', values: 0+0x30}
      - {series: 'up{job="rdmad",instance="well"}', values: 1+0x30}
      - {series: 'rdmad_port_up{instance="sick"}', values: 0+0x30}
      - {series: 'rdmad_port_up{instance="well"}', values: 1+0x30}
      - {series: 'rdmad_directory_up{instance="sick"}', values: 0+0x30}
      - {series: 'rdmad_directory_up{instance="well"}', values: 1+0x30}
      - {series: 'rdmad_port_flaps_total{instance="sick"}', values: 0+1x30}
      - {series: 'rdmad_port_flaps_total{instance="well"}', values: 5+0x30}
      - {series: 'rdmad_packets_sent_total{instance="sick"}', values: 0+600000x30}
      - {series: 'rdmad_packets_lost_total{instance="sick"}', values: 0+12000x30}
      - {series: 'rdmad_packets_sent_total{instance="well"}', values: 0+600000x30}
      - {series: 'rdmad_packets_lost_total{instance="well"}', values: 0+600x30}
      - {series: 'rdmad_peer_timeouts_total{instance="sick"}', values: 0+1x30}
      - {series: 'rdmad_peer_timeouts_total{instance="well"}', values: 3+0x30}
      - {series: 'rdmad_drops_total{instance="sick",reason="bad_icrc"}', values: 0+600x30}
      - {series: 'rdmad_drops_total{instance="well",reason="duplicate"}', values: 0+600x30}
      - {series: 'rdmad_port_stat_total{instance="sick",name="symbol_error"}', values: 0+1x30}
      - {series: 'rdmad_port_stat_total{instance="well",name="port_rcv_packets"}', values: 0+9x30}
      - {series: 'rdmad_engine_seconds_total{instance="sick",state="working"}', values: 0+59x30}
      - {series: 'rdmad_engine_seconds_total{instance="well",state="spinning"}', values: 0+60x30}
      - {series: 'rdmad_certificate_expiry_timestamp_seconds{instance="sick"}', values: 86400+0x30}
      - {series: 'rdmad_certificate_expiry_timestamp_seconds{instance="well"}', values: 8640000+0x30}
      - {series: 'rdmad_certificate_usable{instance="sick"}', values: 0+0x30}
      - {series: 'rdmad_certificate_usable{instance="well"}', values: 1+0x30}
      # A peer of the well host dies, and is silent until its lease ends.
      - {series: 'rdmad_probes_total{instance="sick"}', values: 0+240x30}
      - {series: 'rdmad_probes_lost_total{instance="sick"}', values: 0+4x30}
      - {series: 'rdmad_probes_total{instance="well"}', values: 0+240x30}
      - {series: 'rdmad_probes_lost_total{instance="well"}', values: 0+0x21 10+0x8}
      - {series: 'rdmad_probe_silent_peers{instance="sick"}', values: 1+0x30}
      - {series: 'rdmad_probe_silent_peers{instance="well"}', values: 0+0x24 1 0+0x4}
      - {series: 'rdmad_probe_round_trip_seconds_bucket{instance="sick",le="0.0025"}', values: 0+10x30}
      - {series: 'rdmad_probe_round_trip_seconds_bucket{instance="sick",le="0.01"}', values: 0+240x30}
      - {series: 'rdmad_probe_round_trip_seconds_bucket{instance="sick",le="+Inf"}', values: 0+240x30}
      - {series: 'rdmad_probe_round_trip_seconds_bucket{instance="well",le="0.0025"}', values: 0+230x30}
      - {series: 'rdmad_probe_round_trip_seconds_bucket{instance="well",le="0.01"}', values: 0+240x30}
      - {series: 'rdmad_probe_round_trip_seconds_bucket{instance="well",le="+Inf"}', values: 0+240x30}
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 25m
        exp_samples:
          - {labels: '{instance="sick"}', value: 14}
