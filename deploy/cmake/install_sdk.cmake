include(CMakePackageConfigHelpers)

# rdmad_install_sdk(ARCHIVE...) makes the component "sdk". Nothing in it names the prefix, so it can
# be moved.
function(rdmad_install_sdk)
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME sdk)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(made ${CMAKE_CURRENT_BINARY_DIR})
  set(package ${CMAKE_INSTALL_LIBDIR}/cmake/rdmad)

  foreach(archive ${ARGN})
    string(REPLACE rdmad_ "" name ${archive})
    set_target_properties(${archive} PROPERTIES EXPORT_NAME ${name})
    string(APPEND archive_flags "-l${archive} ")
  endforeach()
  install(TARGETS rdmad_c EXPORT c-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS ${ARGN} EXPORT client-targets
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${CMAKE_INSTALL_INCLUDEDIR}/rdmad/internal
                               ${CMAKE_INSTALL_INCLUDEDIR}/rdmad/internal/common)
  install(EXPORT c-targets NAMESPACE rdmad:: DESTINATION ${package})
  install(EXPORT client-targets NAMESPACE rdmad:: DESTINATION ${package})
  write_basic_package_version_file(${made}/rdmad-config-version.cmake COMPATIBILITY SameMajorVersion)
  install(FILES ${here}/rdmad-config.cmake ${made}/rdmad-config-version.cmake DESTINATION ${package})

  configure_file(${here}/install_headers.cmake.in ${made}/install_headers.cmake @ONLY)
  install(SCRIPT ${made}/install_headers.cmake)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto/rdmad DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmad/proto)

  file(RELATIVE_PATH libdir_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  file(RELATIVE_PATH libdir_to_datadir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_DATADIR})
  foreach(name rdmad rdmad-c)
    configure_file(${here}/${name}.pc.in ${made}/${name}.pc @ONLY)
    install(FILES ${made}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  endforeach()
endfunction()
