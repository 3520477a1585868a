find_package(yaml-cpp REQUIRED)

# The target got its namespace in version 0.8.
set(yaml $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
tokenmill_library(settings PUBLIC tokenmill_service PRIVATE ${yaml})
