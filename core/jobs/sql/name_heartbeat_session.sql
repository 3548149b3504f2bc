SELECT set_config('application_name', 'refdesk heartbeat ' || %(token)s, false);
