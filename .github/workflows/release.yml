name: Release

on:
  push:
    tags: ['v*']

permissions:
  contents: read

jobs:
  # Debian's own PostgreSQL: the packages, installed and upgraded in a fresh root, and PGXN's archive.
  packages:
    runs-on: ubuntu-24.04
    container:
      image: rust:1-bookworm
      options: --privileged --init
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade begins at the last release
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/packages dist
      - name: The tag names this version
        run: test -f "dist/pg_elasticbuf-${GITHUB_REF_NAME#v}.zip"
      - uses: actions/upload-artifact@v4
        with:
          name: debian-and-pgxn
          path: dist

  # The postgres image's PostgreSQL, which is from apt.postgresql.org.
  images:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        major: [15, 16, 17, 18]
    env:
      PG_MAJOR: ${{ matrix.major }}
    steps:
      - uses: actions/checkout@v4
      - run: docker build --build-arg PG_MAJOR --target packages --output dist .
      - run: |
          docker build --build-arg PG_MAJOR --tag "postgres-elasticbuf:$PG_MAJOR" .
          docker save --output dist/postgres-elasticbuf.tar "postgres-elasticbuf:$PG_MAJOR"
      - if: matrix.major >= 18
        run: |
          docker build --build-arg PG_MAJOR --target image-volume --tag "pg-elasticbuf:$PG_MAJOR" .
          docker save --output dist/image-volume.tar "pg-elasticbuf:$PG_MAJOR"
      - uses: actions/upload-artifact@v4
        with:
          name: postgresql-${{ matrix.major }}
          path: dist
