// Exits with 42, unless a debugger changes the argument.
static int twice(int number) { return 2 * number; }

int main(void) { return twice(21); }
