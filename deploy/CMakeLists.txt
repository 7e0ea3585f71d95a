configure_file(rdmad.service.in rdmad.service @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rdmad.service DESTINATION lib/systemd/system)
install(FILES rdmad.sysusers DESTINATION lib/sysusers.d RENAME rdmad.conf)
install(FILES rdmactl.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME rdmactl)
