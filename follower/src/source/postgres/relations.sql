-- A table ($1 its schema, $2 its name), then its partitions and other children. $3 is the publication.
WITH RECURSIVE tree AS (
    SELECT c.oid, 0 AS depth FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = $1 AND relname = $2
    UNION ALL
    SELECT inhrelid, depth + 1 FROM tree JOIN pg_inherits ON inhparent = tree.oid
)
SELECT c.oid, format('%s.%I', relnamespace::regnamespace, relname) AS name, relkind::text AS kind,
    relpersistence = 'p' AS is_logged, pg_has_role(relowner, 'USAGE') AS is_owned,
    EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v') AS has_virtual_column,
    EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate) AS has_primary_key,
    identity.names AS identity, identity.generated,
    covering.is_published, covering.is_filtered
FROM (SELECT oid, min(depth) AS depth FROM tree GROUP BY oid) AS member
JOIN pg_class c USING (oid)
LEFT JOIN pg_publication p ON pubname = $3,
LATERAL (
    SELECT coalesce(array_agg(attname::text), '{}') AS names, coalesce(string_agg(attgenerated::text, ''), '') AS generated
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (relreplident = 'f' OR EXISTS (
        SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
            AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
            AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))
) AS identity,
LATERAL (
    SELECT coalesce(bool_or(puballtables OR r.oid IS NOT NULL OR s.oid IS NOT NULL), false) AS is_published,
        bool_or(prqual IS NOT NULL OR prattrs IS NOT NULL) AS is_filtered
    FROM (SELECT c.oid UNION SELECT relid FROM pg_partition_ancestors(c.oid)) AS ancestor
    JOIN pg_class a USING (oid)
    LEFT JOIN pg_publication_rel r ON prrelid = a.oid AND prpubid = p.oid
    LEFT JOIN pg_publication_namespace s ON pnnspid = a.relnamespace AND pnpubid = p.oid
) AS covering
ORDER BY depth, c.oid
