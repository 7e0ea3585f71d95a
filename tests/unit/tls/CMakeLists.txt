rdmad_unit_test(tls_test rdmad_tls rdmad_proto)
