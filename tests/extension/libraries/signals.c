/* Keeps the barrier's signal from its handler, in the two ways that a library can. */
#include "postgres.h"

#include <signal.h>

#include "fmgr.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(block_signal);
Datum
block_signal(PG_FUNCTION_ARGS)
{
	sigset_t	set;

	sigemptyset(&set);
	sigaddset(&set, SIGWINCH);
	sigprocmask(PG_GETARG_BOOL(0) ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
	PG_RETURN_VOID();
}

/* A signal that comes meanwhile is lost. */
PG_FUNCTION_INFO_V1(take_over_signal);
Datum
take_over_signal(PG_FUNCTION_ARGS)
{
	static struct sigaction earlier;
	struct sigaction ignore = {.sa_handler = SIG_IGN};

	if (PG_GETARG_BOOL(0))
		sigaction(SIGWINCH, &ignore, &earlier);
	else
		sigaction(SIGWINCH, &earlier, NULL);
	PG_RETURN_VOID();
}
