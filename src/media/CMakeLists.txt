tokenmill_library(media PUBLIC tokenmill_base)

include(image/image.cmake)
include(audio/audio.cmake)
