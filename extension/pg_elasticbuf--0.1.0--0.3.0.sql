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
