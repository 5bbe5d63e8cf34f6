/* Reads the text files of /proc. Include check.h first. */

static char text[1 << 18];

/* Reads a file in pieces of an awkward size. A newline comes first, so that every line follows one. */
static char *load(const char *path) {
    int fd = open(path, O_RDONLY);
    char *end = text + 1;
    long length;
    while ((length = read(fd, end, 333)) > 0) CHECK((end += length) < text + sizeof text - 333);
    CHECK(length == 0 && !close(fd));
    text[0] = '\n', *end = 0;
    return text + 1;
}
