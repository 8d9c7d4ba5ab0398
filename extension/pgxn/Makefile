# `make dist` puts this at the top of PGXN's archive.

.PHONY: all install uninstall clean

all install uninstall clean:
	$(MAKE) -C extension $@
