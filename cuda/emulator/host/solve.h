// Stands in for the header that practice sites supply. It only declares solve(), which the file defines.
