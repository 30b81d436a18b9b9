# Building and installing ge's C++ passes. Use it after `source "$(ge set-env)"`:
#
#   include("$ENV{ASCEND_HOME_PATH}/cmake/GePass.cmake")
#   ge_add_pass(my_pass src/my_pass.cpp)
include_guard(GLOBAL)

get_filename_component(ASCEND_PATH "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
set(PASS_SO_DIR pass_so_dir CACHE STRING "The name of the folder that passes are installed in")
if(NOT PASS_SO_DIR MATCHES "^[^./][^/]*$")
  message(FATAL_ERROR "PASS_SO_DIR is '${PASS_SO_DIR}', where ge would not look. Give a folder's name, not a path.")
endif()

add_custom_target(clean_custom_pass COMMENT "Removing the installed passes")

# The library lib<name>.so, which `make install` installs and `make clean_custom_pass` removes.
function(ge_add_pass name)
  add_library(${name} MODULE ${ARGN})
  target_compile_features(${name} PRIVATE cxx_std_17)
  target_include_directories(${name} PRIVATE "${ASCEND_PATH}/include")
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)

  # A running process sees the old library or the whole new one. The checksum at its end shows any later damage.
  set(folder "${ASCEND_PATH}/opp/vendors/${PASS_SO_DIR}/custom_fusion_passes")
  install(FILES "$<TARGET_FILE:${name}>" DESTINATION "${folder}" RENAME ".${name}.partial")
  install(CODE "
    set(folder \"\$ENV{DESTDIR}\" [==[${folder}]==])
    string(CONCAT folder \${folder})
    file(SHA256 \"\${folder}/.${name}.partial\" checksum)
    file(APPEND \"\${folder}/.${name}.partial\" \"ge-pass-sha256:\${checksum}\")
    file(RENAME \"\${folder}/.${name}.partial\" \"\${folder}/lib${name}.so\")
    message(STATUS \"Installed: \${folder}/lib${name}.so\")
  ")
  add_custom_target(clean_${name} COMMAND "${CMAKE_COMMAND}" -E remove -f "${folder}/lib${name}.so" VERBATIM)
  add_dependencies(clean_custom_pass clean_${name})
endfunction()

# The op API for Python passes, with the custom ops of ASCEND_GE_PY_PASS_PATH. lib64 stays empty: it needs no library.
file(READ "${ASCEND_PATH}/python.txt" GE_PYTHON)
add_custom_target(build_es_all
  COMMAND "${GE_PYTHON}" -P -m ge.cli gen-es --for-target --output "${CMAKE_BINARY_DIR}/es_output/whl"
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${CMAKE_BINARY_DIR}/es_output/lib64"
  WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}"
  VERBATIM)
