/* A library that the extension does not know, which takes NBuffers for a constant. */
#include "postgres.h"

#include <unistd.h>

#include "executor/executor.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/buf_internals.h"
#include "utils/builtins.h"

PG_MODULE_MAGIC;

static ExecutorEnd_hook_type next_end;

/* Allocates by NBuffers, waits while the data directory has a file "hold", and loops to NBuffers. */
static void
walk(const char *place)
{
	int			allocated = NBuffers;
	BufferTag  *tags = palloc(allocated * sizeof(BufferTag));
	int			visited;

	elog(LOG, "walker: the %s is waiting", place);
	while (access("hold", F_OK) == 0)
		pg_usleep(2000);
	for (visited = 0; visited < NBuffers; visited++)
	{
		if (visited >= allocated)
			elog(ERROR, "walker: the %s has overrun its %d entries", place, allocated);
		tags[visited] = GetBufferDescriptor(visited)->tag;
	}
	elog(LOG, "walker: the %s has filled %d of %d entries", place, visited, allocated);
	pfree(tags);
}

PG_FUNCTION_INFO_V1(walk_in_function);
Datum
walk_in_function(FunctionCallInfo fcinfo pg_attribute_unused())
{
	walk("function");
	PG_RETURN_VOID();
}

static void
end_query(QueryDesc *query)
{
	if (strstr(query->sourceText, "walk in the hook"))
		walk("hook");
	(next_end ? next_end : standard_ExecutorEnd) (query);
}

PGDLLEXPORT void worker_main(Datum argument);
void
worker_main(Datum argument pg_attribute_unused())
{
	BackgroundWorkerUnblockSignals();
	walk("worker");
}

/* The argument is this library's path. */
PG_FUNCTION_INFO_V1(walk_in_worker);
Datum
walk_in_worker(PG_FUNCTION_ARGS)
{
	BackgroundWorker worker = {
		.bgw_name = "walker",
		.bgw_function_name = "worker_main",
		.bgw_flags = BGWORKER_SHMEM_ACCESS,
		.bgw_start_time = BgWorkerStart_ConsistentState,
		.bgw_restart_time = BGW_NEVER_RESTART,
	};

	text_to_cstring_buffer(PG_GETARG_TEXT_PP(0), worker.bgw_library_name, sizeof(worker.bgw_library_name));
	if (!RegisterDynamicBackgroundWorker(&worker, NULL))
		elog(ERROR, "walker: there is no slot for the worker");
	PG_RETURN_VOID();
}

PGDLLEXPORT void _PG_init(void);
void
_PG_init(void)
{
	next_end = ExecutorEnd_hook;
	ExecutorEnd_hook = end_query;
}
