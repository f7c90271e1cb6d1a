-- The columns of the relation $1, with the types that their domains come down to.
WITH RECURSIVE typed AS (
    SELECT attnum, atttypid AS base FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, typbasetype FROM typed JOIN pg_type t ON t.oid = base WHERE typtype = 'd'
)
SELECT attname::text AS name, atttypid AS type_oid, format_type(atttypid, atttypmod) AS type_name, base,
    typtype = 'e' AS is_enum, typname = 'citext' AS is_citext, attgenerated <> '' AS is_generated,
    NOT coalesce(collisdeterministic, true) AS is_nondeterministic
FROM typed
JOIN pg_type t ON t.oid = base AND typtype <> 'd'
JOIN pg_attribute a ON attrelid = $1 AND a.attnum = typed.attnum
LEFT JOIN pg_collation c ON c.oid = attcollation
ORDER BY a.attnum
