\echo Use "CREATE EXTENSION pg_elasticbuf" to load this file. \quit

-- The functions check rights themselves, so that a refusal can name the remedy.

CREATE FUNCTION pg_resize_shared_buffers(size text, wait boolean DEFAULT true) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'resize_to_size_wrapper';

CREATE FUNCTION pg_resize_shared_buffers() RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'resize_to_configured_size_wrapper';

CREATE FUNCTION pg_start_resize(size text) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'start_resize_wrapper';

CREATE FUNCTION pg_start_resize(size text, timeout_ms integer) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'start_resize_within_wrapper';

CREATE FUNCTION pg_wait_for_resize(id bigint) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'wait_for_resize_wrapper';

CREATE FUNCTION pg_wait_for_resize(id bigint, timeout_ms integer) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'wait_for_resize_within_wrapper';

CREATE FUNCTION pg_cancel_resize(id bigint) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'cancel_resize_wrapper';

CREATE FUNCTION pg_check_buffers() RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'check_buffers_wrapper';

CREATE FUNCTION pg_min_shared_buffers() RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'minimum_size_wrapper';

CREATE FUNCTION pg_buffer_advice_samples() RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'buffer_advice_samples_wrapper';

CREATE FUNCTION pg_get_buffer_resize_status()
    RETURNS TABLE (active_nbuffers integer, current_nbuffers integer, target_nbuffers integer,
                   resizer_pid integer)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'resize_status_wrapper';

-- The functions named elasticbuf_* exist for the views, and may change.

CREATE FUNCTION elasticbuf_resize_progress()
    RETURNS TABLE (id bigint, pid integer, requested_by integer, cause text, phase text,
                   old_size bigint, target_size bigint, bytes_done bigint, bytes_total bigint,
                   started_at timestamptz)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'resize_progress_wrapper';

-- PostgreSQL does not record who holds a pin.
CREATE VIEW pg_stat_progress_resize AS
    SELECT id, pid, requested_by, cause, phase, old_size, target_size, bytes_done, bytes_total,
           NULL::integer AS waiting_for_pid, started_at
    FROM elasticbuf_resize_progress();

CREATE FUNCTION elasticbuf_resize_history()
    RETURNS TABLE (id bigint, started_at timestamptz, requested_by integer, cause text, outcome text,
                   old_size bigint, target_size bigint, new_size bigint, duration_ms float8,
                   pages_written bigint, pages_evicted bigint, message text, reason text)
    LANGUAGE c ROWS 256 AS 'MODULE_PATHNAME', 'resize_history_wrapper';

-- No page ever moves to another buffer.
CREATE VIEW pg_resize_history AS
    SELECT id, started_at, requested_by, cause, outcome, old_size, target_size, new_size,
           duration_ms, 0::bigint AS pages_moved, pages_written, pages_evicted, message, reason
    FROM elasticbuf_resize_history();

CREATE FUNCTION elasticbuf_shmem_segments()
    RETURNS TABLE (name text, size bigint, reserved_size bigint, resident_size bigint,
                   page_size bigint)
    LANGUAGE c ROWS 2 AS 'MODULE_PATHNAME', 'shmem_segments_wrapper';

CREATE VIEW pg_shmem_segments AS SELECT * FROM elasticbuf_shmem_segments();

CREATE FUNCTION elasticbuf_buffer_map()
    RETURNS TABLE (first_bufferid bigint, buffers bigint, hot bigint, cold bigint, dirty bigint,
                   free bigint)
    LANGUAGE c AS 'MODULE_PATHNAME', 'buffer_map_wrapper';

CREATE VIEW pg_buffer_map AS SELECT * FROM elasticbuf_buffer_map();

CREATE FUNCTION elasticbuf_buffer_advice() RETURNS TABLE (size_bytes bigint, miss_ratio float8)
    LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'buffer_advice_wrapper';

CREATE VIEW pg_buffer_advice AS SELECT * FROM elasticbuf_buffer_advice();

CREATE FUNCTION elasticbuf_autosize_status()
    RETURNS TABLE (state text, size bigint, memory_limit bigint, limit_source text, wanted_size bigint,
                   hit_ratio_gain float8, reads_saved_per_second float8)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'autosize_status_wrapper';

CREATE VIEW pg_stat_autosize AS SELECT * FROM elasticbuf_autosize_status();

CREATE FUNCTION elasticbuf_autosize_group()
    RETURNS TABLE (member text, is_self boolean, state text, size bigint, min_size bigint,
                   share bigint, wanted_size bigint, reads_saved_per_second float8, budget bigint)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'autosize_group_wrapper';

CREATE VIEW pg_autosize_group AS SELECT * FROM elasticbuf_autosize_group();

CREATE FUNCTION elasticbuf_postmaster_pid() RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'postmaster_pid_wrapper';

CREATE FUNCTION elasticbuf_process_memory(pid integer)
    RETURNS TABLE (rss_anon bigint, rss_file bigint, rss_shmem bigint, pss_anon bigint,
                   page_tables bigint, hugetlb bigint)
    LANGUAGE c STRICT ROWS 1 AS 'MODULE_PATHNAME', 'process_memory_wrapper';

-- pg_stat_activity hides the type of another role's process.
CREATE VIEW pg_stat_memory AS
    WITH processes (pid, backend_type) AS (
        SELECT elasticbuf_postmaster_pid(), 'postmaster'
        UNION ALL
        SELECT pid, coalesce(backend_type, '<insufficient privilege>') FROM pg_catalog.pg_stat_activity
    ), measured AS (
        SELECT pid, backend_type, memory.*, pss_anon + page_tables AS overhead
        FROM processes, elasticbuf_process_memory(pid) AS memory
    ), shared AS (
        SELECT pg_catalog.sum(resident_size)::bigint AS resident FROM pg_shmem_segments
    ), summed AS (
        SELECT pg_catalog.sum(rss_anon)::bigint AS rss_anon, pg_catalog.max(rss_file) AS rss_file,
               pg_catalog.sum(pss_anon)::bigint AS pss_anon,
               pg_catalog.sum(page_tables)::bigint AS page_tables,
               pg_catalog.bool_or(hugetlb > 0) AS on_hugetlb
        FROM measured
    )
    SELECT * FROM measured
    UNION ALL
    SELECT NULL, 'total', rss_anon, rss_file, CASE WHEN on_hugetlb THEN 0 ELSE resident END,
           pss_anon, page_tables, CASE WHEN on_hugetlb THEN resident ELSE 0 END,
           pss_anon + page_tables
    FROM summed, shared;

GRANT SELECT ON pg_stat_progress_resize, pg_resize_history, pg_shmem_segments, pg_buffer_map,
    pg_buffer_advice, pg_stat_autosize, pg_autosize_group, pg_stat_memory TO PUBLIC;
