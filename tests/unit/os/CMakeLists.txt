rdmad_unit_test(os_test rdmad_os)
