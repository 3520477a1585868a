tokenmill_test(library tokenmill::tokenmill tokenmill_base)
