configure_file(kix-import ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/kix-import COPYONLY)
