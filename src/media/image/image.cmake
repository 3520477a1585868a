# Each format is built in if its library is found.
option(TOKENMILL_IMAGES "Decode images with libjpeg-turbo, libpng and libwebp, if found" ON)
set(image_formats JPEG PNG WEBP)
set(image_modules libjpeg libpng libwebpdemux)
foreach(format module IN ZIP_LISTS image_formats image_modules)
  if(TOKENMILL_IMAGES)
    pkg_check_modules(${module} IMPORTED_TARGET ${module})
  endif()
  if(TOKENMILL_IMAGES AND ${module}_FOUND)
    target_compile_definitions(tokenmill_media PRIVATE TOKENMILL_${format})
    target_link_libraries(tokenmill_media PRIVATE PkgConfig::${module})
  else()
    message(STATUS "Building without ${module}: ${format} images will be refused")
  endif()
endforeach()

# Its loops need the vectoriser.
set_source_files_properties(image/resize.cpp PROPERTIES COMPILE_OPTIONS -O3)
