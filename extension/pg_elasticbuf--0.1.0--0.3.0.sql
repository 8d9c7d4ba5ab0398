\echo Use "ALTER EXTENSION pg_elasticbuf UPDATE" to load this file. \quit

CREATE FUNCTION pg_start_resize_on_demand(size text) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'start_resize_wrapper';

CREATE FUNCTION pg_start_resize_on_demand(size text, timeout_ms integer) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'start_resize_within_wrapper';

-- Each view is replaced and not dropped, so that its grants stay, and whatever is built on it.

CREATE FUNCTION elasticbuf_progress()
    RETURNS TABLE (id bigint, pid integer, requested_by integer, cause text, phase text,
                   old_size bigint, target_size bigint, bytes_done bigint, bytes_total bigint,
                   waiting_for_pid integer, started_at timestamptz)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'resize_progress_wrapper';

CREATE OR REPLACE VIEW pg_stat_progress_resize AS SELECT * FROM elasticbuf_progress();

DROP FUNCTION elasticbuf_resize_progress();

CREATE FUNCTION elasticbuf_segments()
    RETURNS TABLE (name text, size bigint, reserved_size bigint, resident_size bigint,
                   page_size bigint, swapped_size bigint)
    LANGUAGE c ROWS 2 AS 'MODULE_PATHNAME', 'shmem_segments_wrapper';

CREATE OR REPLACE VIEW pg_shmem_segments AS SELECT * FROM elasticbuf_segments();

DROP FUNCTION elasticbuf_shmem_segments();

-- The library of 0.2.0 would fill these functions' rows with its own columns.
DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_settings WHERE name = 'elasticbuf.autosize')
        AND pg_catalog.current_setting('elasticbuf.version', true) IS NULL
    THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the server is still running the library of pg_elasticbuf 0.2.0',
            HINT = 'Restart the server, and then run this again.';
    END IF;
END $$;

CREATE FUNCTION elasticbuf_resize_counts() RETURNS TABLE (outcome text, resizes bigint)
    LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'resize_counts_wrapper';

CREATE FUNCTION elasticbuf_autosize()
    RETURNS TABLE (state text, size bigint, memory_limit bigint, limit_source text,
                   wanted_size bigint, hit_ratio_gain float8, reads_saved_per_second float8,
                   wanted_limit bigint, cached_read_ms float8, disk_read_ms float8)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'autosize_status_wrapper';

CREATE OR REPLACE VIEW pg_stat_autosize AS SELECT * FROM elasticbuf_autosize();

DROP FUNCTION elasticbuf_autosize_status();

CREATE FUNCTION elasticbuf_memory_advice()
    RETURNS TABLE (period text, measured_at timestamptz, is_present boolean, memory_limit bigint,
                   pool_size bigint, reads_per_second float8, disk_reads_per_second float8,
                   writes_per_second float8, miss_ms_per_second float8, miss_time_share float8)
    LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'memory_advice_wrapper';

CREATE VIEW pg_memory_advice AS SELECT * FROM elasticbuf_memory_advice();

GRANT SELECT ON pg_memory_advice TO PUBLIC;
