find_package(yaml-cpp REQUIRED)
set(yaml yaml-cpp)
if(TARGET yaml-cpp::yaml-cpp)
  set(yaml yaml-cpp::yaml-cpp)
endif()
kix_library(KixRecords USES KixProgram OpenSSL::Crypto ${yaml})

# The tools look for the shipped manifests beside bin/, in the build tree as when installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/kix)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/manifests ${PROJECT_BINARY_DIR}/share/kix/manifests SYMBOLIC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/manifests DESTINATION share/kix)
