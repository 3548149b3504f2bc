-- The permissions of a live token's active owner, both direct and through groups, and then the owner's row.
SELECT
    ARRAY(
        SELECT content_type.app_label || '.' || permission.codename
        FROM (
            SELECT permission_id FROM auth_user_user_permissions WHERE user_id = owner.id
            UNION ALL
            SELECT permission_id FROM auth_user_groups JOIN auth_group_permissions USING (group_id) WHERE user_id = owner.id
        ) AS granted
        JOIN auth_permission AS permission ON permission.id = granted.permission_id
        JOIN django_content_type AS content_type ON content_type.id = permission.content_type_id
    ),
    owner.id, owner.is_superuser, owner.username, owner.is_staff, owner.is_active
FROM core_apitoken AS token
JOIN auth_user AS owner ON owner.id = token.user_id
WHERE token.digest = %(digest)s AND token.revoked_at IS NULL AND owner.is_active;
