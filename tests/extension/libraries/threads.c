/* Runs SQL on a second thread while the first waits, as a library with an engine of its own does. */
#include "postgres.h"

#include <pthread.h>
#include <signal.h>

#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"

PG_MODULE_MAGIC;

static sigset_t backend_mask;

/* The query must not fail: an error would jump to the other thread's stack. */
static void *
run_query(void *query)
{
	pg_stack_base_t first_stack = set_stack_base();
	sigset_t	all;

	pthread_sigmask(SIG_SETMASK, &backend_mask, &all);
	SPI_execute(query, false, 0);
	pthread_sigmask(SIG_SETMASK, &all, NULL);
	restore_stack_base(first_stack);
	return NULL;
}

/* Returns the query's first value. Every signal goes to the second thread meanwhile. */
PG_FUNCTION_INFO_V1(on_second_thread);
Datum
on_second_thread(PG_FUNCTION_ARGS)
{
	char	   *query = text_to_cstring(PG_GETARG_TEXT_PP(0));
	MemoryContext caller = CurrentMemoryContext;
	pthread_t	thread;
	sigset_t	all;
	char	   *value;

	SPI_connect();
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &backend_mask);
	if (pthread_create(&thread, NULL, run_query, query) != 0)
		elog(FATAL, "could not create a thread");
	pthread_join(thread, NULL);
	pthread_sigmask(SIG_SETMASK, &backend_mask, NULL);
	value = MemoryContextStrdup(caller, SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1));
	SPI_finish();
	PG_RETURN_TEXT_P(cstring_to_text(value));
}
