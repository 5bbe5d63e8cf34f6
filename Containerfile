# A host for Pagoda, for those whose own lacks Debian's packages. See docs/install.md.
# Set-up installs x86-64's compilers, GRUB and Bochs, which Debian for ARM does not all have.
FROM --platform=linux/amd64 rust:1.95.0-bookworm
WORKDIR /pagoda
COPY . .
RUN ./pagoda setup && ./pagoda run -- true
ENTRYPOINT ["/pagoda/pagoda"]
CMD ["bench"]
