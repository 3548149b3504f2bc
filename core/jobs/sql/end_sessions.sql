-- End the sessions that work under these tokens, which rolls back their writes and frees their locks.
SELECT pg_terminate_backend(pid)
FROM pg_stat_activity
WHERE application_name LIKE 'refdesk %%'
  AND split_part(application_name, ' ', 3) = ANY (%(tokens)s)
  AND pid <> pg_backend_pid();
