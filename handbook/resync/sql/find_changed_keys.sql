-- A run's candidate takes the new key that came with the entry's delete, from the queue of deletes.
UPDATE handbook_candidate AS candidate
SET twin_id = queued.twin_id, twin_reason = queued.twin_reason
FROM handbook_candidate AS queued
WHERE queued.run_id IS NULL AND queued.resolution = 'pending' AND queued.twin_reason = 'key_changed'
  AND candidate.entry_id = queued.entry_id AND candidate.run_id = %(run_id)s AND candidate.type = %(type)s
  AND candidate.resolution = 'pending' AND candidate.twin_id IS NULL;
