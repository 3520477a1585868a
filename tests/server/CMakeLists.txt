tokenmill_test(server tokenmill_http)
