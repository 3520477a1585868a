tokenmill_library(api PUBLIC tokenmill_service)
