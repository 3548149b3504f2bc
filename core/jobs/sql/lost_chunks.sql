-- Running chunks with no heartbeat session, or with an expired lease. A worker opens that session before it claims.
SELECT chunk.id, chunk.job_id, chunk.token, heartbeat.pid IS NULL AS died
FROM jobs_chunk AS chunk
LEFT JOIN pg_stat_activity AS heartbeat ON heartbeat.application_name = 'refdesk heartbeat ' || chunk.token
WHERE chunk.status = 'running'
  AND (
      heartbeat.pid IS NULL
      OR chunk.lease_expires_at < statement_timestamp()
      -- A commit holds the chunk's row, so a slow one blocks its own heartbeat. That worker is not lost.
      AND NOT EXISTS (
          SELECT FROM pg_stat_activity AS work
          WHERE work.application_name = 'refdesk work ' || chunk.token AND work.state = 'active'
            AND work.pid = ANY (pg_blocking_pids(heartbeat.pid))
      )
  );
