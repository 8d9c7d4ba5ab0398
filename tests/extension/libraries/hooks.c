/* Refuses to load after a library that has set the planner's or the executor's hooks, as Citus does. */
#include "postgres.h"

#include "commands/explain.h"
#include "executor/executor.h"
#include "optimizer/planner.h"
#include "storage/ipc.h"

PG_MODULE_MAGIC;

static shmem_startup_hook_type next_startup;

static void
start_up(void)
{
	if (next_startup)
		next_startup();
	elog(LOG, "hooks: shared memory is ready");
}

static void
end_query(QueryDesc *query)
{
	if (strstr(query->sourceText, "traced"))
		elog(LOG, "hooks: a query has ended");
	standard_ExecutorEnd(query);
}

PGDLLEXPORT void _PG_init(void);
void
_PG_init(void)
{
	if (planner_hook || ExecutorStart_hook || ExecutorRun_hook || ExecutorEnd_hook || ExplainOneQuery_hook)
		elog(ERROR, "hooks: this library must be loaded first");
	ExecutorEnd_hook = end_query;
	next_startup = shmem_startup_hook;
	shmem_startup_hook = start_up;
}
