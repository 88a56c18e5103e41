-- The catalogs of PostgreSQL 16, with the columns that clients read. Role 10 is dbc, and schema 11 is
-- pg_catalog.

CREATE VIEW pg_roles AS
SELECT oid, name AS rolname, oid = 10 AS rolsuper, TRUE AS rolinherit, oid = 10 AS rolcreaterole,
    oid = 10 AS rolcreatedb, TRUE AS rolcanlogin, FALSE AS rolreplication, -1 AS rolconnlimit,
    '********' AS rolpassword, NULL::timestamptz AS rolvaliduntil, FALSE AS rolbypassrls,
    NULL::text[] AS rolconfig
FROM amp_roles;

CREATE VIEW pg_user AS
SELECT rolname AS usename, oid AS usesysid, rolcreatedb AS usecreatedb, rolsuper AS usesuper,
    rolreplication AS userepl, rolbypassrls AS usebypassrls, rolpassword AS passwd,
    rolvaliduntil AS valuntil, rolconfig AS useconfig
FROM pg_catalog.pg_roles;

CREATE VIEW pg_database AS
SELECT oid, name AS datname, 10 AS datdba, 6 AS encoding, 'c' AS datlocprovider, FALSE AS datistemplate,
    TRUE AS datallowconn, -1 AS datconnlimit, 1663 AS dattablespace, 'C' AS datcollate, 'C' AS datctype,
    NULL::text AS daticulocale, NULL::text AS daticurules, NULL::text[] AS datacl
FROM amp_databases;

CREATE VIEW pg_namespace AS
SELECT oid, name AS nspname, 10 AS nspowner, NULL::text[] AS nspacl FROM amp_schemas;

CREATE VIEW pg_class AS
SELECT oid, name AS relname, namespace AS relnamespace, 0 AS reltype, 0 AS reloftype, owner AS relowner,
    CASE kind WHEN 'i' THEN 405 ELSE 0 END AS relam, 0 AS reltablespace, 0 AS relpages,
    (-1)::real AS reltuples, 0 AS reltoastrelid, indexed AS relhasindex, FALSE AS relisshared,
    CASE WHEN is_volatile THEN 't' ELSE 'p' END AS relpersistence, kind AS relkind, checks AS relchecks,
    FALSE AS relhasrules, FALSE AS relhastriggers, FALSE AS relhassubclass, FALSE AS relrowsecurity,
    FALSE AS relforcerowsecurity, TRUE AS relispopulated, 'd' AS relreplident, FALSE AS relispartition,
    rights AS relacl, NULL::text[] AS reloptions, NULL::text AS relpartbound
FROM amp_relations;

CREATE VIEW pg_attribute AS
SELECT relation AS attrelid, name AS attname, type_oid AS atttypid, bytes AS attlen, number AS attnum,
    modifier AS atttypmod, 0::smallint AS attndims, 'p' AS attstorage, '' AS attcompression,
    not_null AS attnotnull, default_text IS NOT NULL AS atthasdef, numbered AS attidentity,
    '' AS attgenerated, FALSE AS attisdropped, TRUE AS attislocal, 0::smallint AS attinhcount,
    (-1)::smallint AS attstattarget, 0 AS attcollation, NULL::text[] AS attacl, NULL::text[] AS attoptions,
    NULL::text[] AS attfdwoptions
FROM amp_columns;

CREATE VIEW pg_attrdef AS
SELECT relation AS adrelid, number AS adnum, default_text AS adbin
FROM amp_columns WHERE default_text IS NOT NULL;

CREATE VIEW pg_description AS
SELECT oid AS objoid, 1259 AS classoid, 0 AS objsubid, comment AS description
FROM amp_relations WHERE comment IS NOT NULL
UNION ALL
SELECT relation, 1259, number, comment FROM amp_columns WHERE comment IS NOT NULL;

-- NULL is one value in a unique key.
CREATE VIEW pg_index AS
SELECT oid AS indexrelid, relation AS indrelid, width AS indnatts, width AS indnkeyatts,
    is_unique AS indisunique, is_unique AND NOT is_primary AS indnullsnotdistinct,
    is_primary AS indisprimary, FALSE AS indisexclusion, TRUE AS indimmediate, FALSE AS indisclustered,
    TRUE AS indisvalid, TRUE AS indisready, TRUE AS indislive, FALSE AS indisreplident, numbers AS indkey,
    zeros AS indcollation, zeros AS indclass, zeros AS indoption, NULL::text AS indexprs,
    NULL::text AS indpred
FROM amp_indexes;

CREATE VIEW pg_constraint AS
SELECT oid, name AS conname, namespace AS connamespace, kind AS contype, FALSE AS condeferrable,
    FALSE AS condeferred, TRUE AS convalidated, relation AS conrelid, 0 AS contypid, index_oid AS conindid,
    0 AS conparentid, 0 AS confrelid, ' ' AS confupdtype, ' ' AS confdeltype, ' ' AS confmatchtype,
    TRUE AS conislocal, 0::smallint AS coninhcount,
    FALSE AS connoinherit, numbers AS conkey, NULL::smallint[] AS confkey,
    CASE kind WHEN 'c' THEN SUBSTR(definition, 7) END AS conbin
FROM amp_constraints;

CREATE VIEW pg_sequence AS
SELECT oid AS seqrelid, type_oid AS seqtypid, first AS seqstart, step AS seqincrement, highest AS seqmax,
    lowest AS seqmin, 1::bigint AS seqcache, cycles AS seqcycle
FROM amp_sequences;

CREATE VIEW pg_type AS
SELECT oid, name AS typname, 11 AS typnamespace, 10 AS typowner, bytes AS typlen, 'b' AS typtype,
    category AS typcategory, TRUE AS typisdefined, ',' AS typdelim, 0 AS typrelid, element AS typelem,
    array_oid AS typarray, CASE WHEN element = 0 THEN name || 'in' ELSE 'array_in' END AS typinput,
    CASE WHEN element = 0 THEN name || 'recv' ELSE 'array_recv' END AS typreceive, FALSE AS typnotnull,
    0 AS typbasetype, -1 AS typtypmod, 0 AS typndims, 0 AS typcollation, NULL::text AS typdefault,
    NULL::text[] AS typacl
FROM amp_types;

CREATE VIEW pg_am AS
SELECT 405 AS oid, 'hash'::name AS amname, 'i' AS amtype;

CREATE VIEW pg_tablespace AS
SELECT 1663 AS oid, 'pg_default'::name AS spcname, 10 AS spcowner;

CREATE VIEW pg_settings AS
SELECT name, setting FROM amp_settings;

CREATE VIEW pg_tables AS
SELECT s.name AS schemaname, r.name AS tablename, pg_get_userbyid(owner) AS tableowner,
    NULL::name AS tablespace, indexed AS hasindexes, FALSE AS hasrules, FALSE AS hastriggers,
    FALSE AS rowsecurity
FROM amp_relations r JOIN amp_schemas s ON s.oid = namespace WHERE kind = 'r';

CREATE VIEW pg_views AS
SELECT s.name AS schemaname, r.name AS viewname, pg_get_userbyid(owner) AS viewowner,
    pg_get_viewdef(r.oid) AS definition
FROM amp_relations r JOIN amp_schemas s ON s.oid = namespace WHERE kind = 'v';

CREATE VIEW pg_indexes AS
SELECT s.name AS schemaname, t.name AS tablename, r.name AS indexname, NULL::name AS tablespace,
    pg_get_indexdef(i.oid) AS indexdef
FROM amp_indexes i JOIN amp_relations r ON r.oid = i.oid JOIN amp_relations t ON t.oid = relation
    JOIN amp_schemas s ON s.oid = t.namespace;

-- ampdb has none of the following kinds of object.

CREATE VIEW pg_auth_members AS
SELECT 0 AS oid, 0 AS roleid, 0 AS member, 0 AS grantor, FALSE AS admin_option, FALSE AS inherit_option,
    FALSE AS set_option
WHERE FALSE;

CREATE VIEW pg_collation AS
SELECT 0 AS oid, '' AS collname, 0 AS collnamespace WHERE FALSE;

CREATE VIEW pg_depend AS
SELECT 0 AS classid, 0 AS objid, 0 AS objsubid, 0 AS refclassid, 0 AS refobjid, 0 AS refobjsubid,
    '' AS deptype
WHERE FALSE;

CREATE VIEW pg_enum AS
SELECT 0 AS oid, 0 AS enumtypid, 0::real AS enumsortorder, '' AS enumlabel WHERE FALSE;

CREATE VIEW pg_extension AS
SELECT 0 AS oid, '' AS extname, 0 AS extnamespace, '' AS extversion WHERE FALSE;

CREATE VIEW pg_inherits AS
SELECT 0 AS inhrelid, 0 AS inhparent, 0 AS inhseqno, FALSE AS inhdetachpending WHERE FALSE;

CREATE VIEW pg_matviews AS
SELECT '' AS schemaname, '' AS matviewname, '' AS matviewowner, '' AS definition WHERE FALSE;

CREATE VIEW pg_opclass AS
SELECT 0 AS oid, '' AS opcname, FALSE AS opcdefault WHERE FALSE;

CREATE VIEW pg_policy AS
SELECT 0 AS oid, '' AS polname, 0 AS polrelid, '' AS polcmd, FALSE AS polpermissive,
    NULL::oid[] AS polroles, '' AS polqual, '' AS polwithcheck
WHERE FALSE;

CREATE VIEW pg_proc AS
SELECT 0 AS oid, '' AS proname, 0 AS pronamespace, 0 AS proowner, '' AS prokind, 0 AS prorettype
WHERE FALSE;

CREATE VIEW pg_publication AS
SELECT 0 AS oid, '' AS pubname, FALSE AS puballtables WHERE FALSE;

CREATE VIEW pg_publication_namespace AS
SELECT 0 AS oid, 0 AS pnpubid, 0 AS pnnspid WHERE FALSE;

CREATE VIEW pg_publication_rel AS
SELECT 0 AS oid, 0 AS prpubid, 0 AS prrelid, '' AS prqual, NULL::smallint[] AS prattrs WHERE FALSE;

CREATE VIEW pg_range AS
SELECT 0 AS rngtypid, 0 AS rngsubtype, 0 AS rngmultitypid WHERE FALSE;

CREATE VIEW pg_rewrite AS
SELECT 0 AS oid, '' AS rulename, 0 AS ev_class WHERE FALSE;

CREATE VIEW pg_statistic_ext AS
SELECT 0 AS oid, 0 AS stxrelid, '' AS stxname, 0 AS stxnamespace, 0 AS stxstattarget,
    NULL::text[] AS stxkind
WHERE FALSE;

CREATE VIEW pg_trigger AS
SELECT 0 AS oid, 0 AS tgrelid, '' AS tgname, '' AS tgenabled, FALSE AS tgisinternal WHERE FALSE;
