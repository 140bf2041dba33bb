# Read before a project's own project(), from the folder that holds its source and its build tree.
# It keeps that folder and the user's home out of the binaries, whatever flags the recipe or the toolchain sets.
include_guard(GLOBAL)

set(modelcut_languages "$<COMPILE_LANGUAGE:C,CXX,ASM,OBJC,OBJCXX>")
# Of two maps that match, the later one counts.
if("$ENV{HOME}" MATCHES "^/.")
  add_compile_options("$<${modelcut_languages}:-ffile-prefix-map=$ENV{HOME}=~>")
endif()
add_compile_options("$<${modelcut_languages}:-ffile-prefix-map=${CMAKE_CURRENT_LIST_DIR}=.>")

# Libraries find each other wherever they are copied together. A build tree's own search path would end in an empty
# entry, which means the current folder.
if(NOT DEFINED CMAKE_BUILD_WITH_INSTALL_RPATH)
  set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
endif()
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
if(CMAKE_HOST_APPLE)
  list(APPEND CMAKE_INSTALL_RPATH "@loader_path")
else()
  list(APPEND CMAKE_INSTALL_RPATH "$ORIGIN")
endif()
