-- The name lets recovery end this transaction, so the lease can stand in for the idle timeout, which long steps would hit.
SELECT set_config('application_name', 'refdesk work ' || %(token)s, true),
       set_config('idle_in_transaction_session_timeout', '0', true);
