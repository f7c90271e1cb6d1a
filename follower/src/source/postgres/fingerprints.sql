-- For each table ($1 its schema, $2 its name), a digest that any change to it in the catalog alters, even one that was
-- undone: a catalog row's xmin is that of the transaction that last wrote it. $3 is the publication.
-- It takes no lock on the tables, so it never waits behind a migration.
SELECT left(encode(sha256(convert_to(concat_ws(' ',
    (WITH RECURSIVE tree AS (
        SELECT root.oid, NULL::xid AS link
        UNION ALL
        SELECT inhrelid, i.xmin FROM tree JOIN pg_inherits i ON inhparent = tree.oid)
     SELECT string_agg(concat_ws(':', c.oid, c.xmin, tree.link,
        (SELECT string_agg(indexrelid::text, ',' ORDER BY indexrelid) FROM pg_index
         WHERE indrelid = c.oid AND (indisprimary OR indisreplident)),
        (SELECT r.oid FROM pg_publication_rel r WHERE prrelid = c.oid AND prpubid = p.oid),
        (SELECT s.oid FROM pg_publication_namespace s WHERE pnnspid = c.relnamespace AND pnpubid = p.oid)
     ), ',' ORDER BY c.oid) FROM tree JOIN pg_class c USING (oid)),
    -- Renaming an enum's label changes rows too.
    (SELECT string_agg(concat_ws(':', a.xmin,
        (SELECT string_agg(e.xmin::text, ',' ORDER BY e.oid) FROM pg_enum e
         WHERE enumtypid IN (t.oid, t.typbasetype, t.typelem))
     ), ',' ORDER BY attnum) FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid WHERE attrelid = root.oid AND attnum > 0),
    p.oid, p.xmin
), 'UTF8')), 'hex'), 12)
FROM unnest($1::name[], $2::name[]) WITH ORDINALITY AS wanted (schema, name, place)
LEFT JOIN pg_namespace n ON n.nspname = wanted.schema
LEFT JOIN pg_class root ON root.relnamespace = n.oid AND root.relname = wanted.name
LEFT JOIN pg_publication p ON p.pubname = $3
ORDER BY place
