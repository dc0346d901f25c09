/* C between two Python frames. With -DEMBED, a Python whose interpreter is a shared library. */
#ifdef EMBED
int Py_BytesMain(int count, char **arguments);
int main(int count, char **arguments) { return Py_BytesMain(count, arguments); }
#else
int visit(int (*visitor)(int)) { return visitor(0) + 1; }
#endif
