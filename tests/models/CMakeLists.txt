foreach(model arming direct parking)
  add_test(NAME model.${model} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml)
endforeach()
