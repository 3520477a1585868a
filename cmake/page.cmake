# The chat page and its libraries, as string literals for src/http/page_routes.cpp. They are written
# while configuring, so that clang-tidy finds them without a build.

set(TOKENMILL_NODE_MODULES "" CACHE PATH "Take the chat page's libraries from this folder of npm's")

set(page_folder ${PROJECT_BINARY_DIR}/page)
file(MAKE_DIRECTORY ${page_folder})
set(literals "")

file(GLOB page_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/web/[a-z]*.*)
list(FILTER page_files INCLUDE REGEX "\\.(css|html|js|svg)$")
if(NOT page_files)
  message(FATAL_ERROR "The chat page is missing from ${PROJECT_SOURCE_DIR}/web")
endif()
foreach(path ${page_files})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND literals "{\"${name}\", R\"page_file(${text})page_file\"sv},\n")
endforeach()

if(TOKENMILL_NODE_MODULES)
  set(markdown ${TOKENMILL_NODE_MODULES}/markdown-it/dist)
  set(highlight ${TOKENMILL_NODE_MODULES}/@highlightjs/cdn-assets)
  set(katex ${TOKENMILL_NODE_MODULES}/katex/dist)
  set(licenses ${markdown}/../LICENSE ${highlight}/LICENSE ${katex}/../LICENSE)
else()
  set(markdown /usr/share/javascript/markdown-it)
  set(highlight /usr/share/javascript/highlight.js)
  set(katex /usr/share/javascript/katex)
  set(licenses libjs-markdown-it libjs-highlight.js libjs-katex)
  list(TRANSFORM licenses REPLACE ".+" "/usr/share/doc/\\0/copyright")
endif()
file(GLOB fonts ${katex}/fonts/*.woff2)
set(libraries ${markdown}/markdown-it.js ${highlight}/highlight.min.js ${katex}/katex.min.js
  ${katex}/katex.min.css ${fonts})
foreach(path ${libraries} ${katex}/fonts/KaTeX_Main-Regular.woff2 ${licenses})
  if(NOT EXISTS ${path})
    message(FATAL_ERROR "The chat page needs markdown-it, highlight.js and KaTeX, but ${path} is "
      "missing. On Debian 12, run 'scripts/install-packages build'. Elsewhere, set "
      "TOKENMILL_NODE_MODULES as docs/installing.md says.")
  endif()
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files} ${libraries})

# The page serves the notices, so every copy of the program carries them.
set(titles markdown-it highlight.js KaTeX)
file(WRITE ${page_folder}/licenses.txt "The chat page of tokenmill includes these libraries.\n")
foreach(title path IN ZIP_LISTS titles licenses)
  file(READ ${path} text)
  file(APPEND ${page_folder}/licenses.txt "\n======== ${title} ========\n\n${text}")
endforeach()

foreach(path ${libraries} ${page_folder}/licenses.txt)
  cmake_path(GET path FILENAME name)
  if(path IN_LIST fonts)
    set(name fonts/${name})
  endif()
  file(REAL_PATH ${path} path)
  file(ARCHIVE_CREATE OUTPUT ${page_folder}/packed.gz PATHS ${path} FORMAT raw COMPRESSION GZip)
  # A header without gzip's time stamp keeps the build reproducible.
  file(READ ${page_folder}/packed.gz start LIMIT 4 HEX)
  file(READ ${page_folder}/packed.gz rest OFFSET 8 HEX)
  string(REGEX REPLACE ".." "\\\\x\\0" bytes "${start}00000000${rest}")
  string(APPEND literals "{\"lib/${name}\", \"${bytes}\"sv},\n")
endforeach()
file(CONFIGURE OUTPUT ${page_folder}/page_files.inc CONTENT "@literals@" @ONLY)
