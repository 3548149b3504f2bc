UPDATE matching_member AS member SET cluster_id = changed.cluster_id
FROM unnest(%(record_ids)s::bigint[], %(cluster_ids)s::bigint[]) AS changed (record_id, cluster_id)
WHERE member.record_id = changed.record_id;
