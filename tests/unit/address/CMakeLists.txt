rdmad_unit_test(address_test rdmad_address protobuf::libprotobuf)
