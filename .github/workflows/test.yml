name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Set-up installs Debian's packages, and the tests compare with Debian's kernel.
    container: rust:1.95.0-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: ./pagoda test --long --junit results.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results
          path: |
            results.xml
            target/test-logs
