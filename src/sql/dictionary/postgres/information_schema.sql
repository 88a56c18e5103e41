-- The standard's views. A type modifier holds a length plus 4, or a precision in its upper 16 bits and a
-- scale plus 4 in the lower ones.

CREATE VIEW schemata AS
SELECT current_database()::name AS catalog_name, name AS schema_name, pg_get_userbyid(10) AS schema_owner
FROM amp_schemas;

CREATE VIEW tables AS
SELECT current_database()::name AS table_catalog, s.name AS table_schema, r.name AS table_name,
    CASE WHEN is_volatile THEN 'LOCAL TEMPORARY' WHEN kind = 'r' THEN 'BASE TABLE' ELSE 'VIEW' END AS table_type,
    CASE kind WHEN 'r' THEN 'YES' ELSE 'NO' END AS is_insertable_into, 'NO' AS is_typed
FROM amp_relations r JOIN amp_schemas s ON s.oid = namespace WHERE kind IN ('r', 'v');

CREATE VIEW views AS
SELECT current_database()::name AS table_catalog, schemaname AS table_schema, viewname AS table_name,
    definition AS view_definition, 'NONE' AS check_option, 'NO' AS is_updatable, 'NO' AS is_insertable_into
FROM pg_catalog.pg_views;

CREATE VIEW columns AS
SELECT current_database()::name AS table_catalog, s.name AS table_schema, r.name AS table_name,
    c.name AS column_name, number::integer AS ordinal_position, default_text AS column_default,
    CASE WHEN not_null THEN 'NO' ELSE 'YES' END AS is_nullable, format_type(type_oid, NULL) AS data_type,
    CASE WHEN category = 'S' AND modifier > 0 THEN modifier - 4 END AS character_maximum_length,
    CASE WHEN category = 'S' AND modifier > 0 THEN 4 * (modifier - 4) END AS character_octet_length,
    CASE WHEN t.name = 'numeric' THEN modifier / 65536 WHEN t.name = 'float4' THEN 24
        WHEN t.name = 'float8' THEN 53 WHEN category = 'N' THEN 8 * t.bytes END AS numeric_precision,
    CASE WHEN t.name = 'numeric' THEN 10 WHEN category = 'N' THEN 2 END AS numeric_precision_radix,
    CASE WHEN t.name = 'numeric' THEN modifier % 65536 - 4 WHEN t.name LIKE 'int_' THEN 0 END AS numeric_scale,
    CASE WHEN t.name = 'date' THEN 0 WHEN category = 'D' THEN COALESCE(NULLIF(modifier, -1), 6) END
        AS datetime_precision,
    NULL::name AS collation_name, NULL::name AS domain_name, current_database()::name AS udt_catalog,
    'pg_catalog'::name AS udt_schema, t.name AS udt_name,
    CASE numbered WHEN '' THEN 'NO' ELSE 'YES' END AS is_identity,
    CASE numbered WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END AS identity_generation,
    'NEVER' AS is_generated, NULL::text AS generation_expression,
    CASE kind WHEN 'r' THEN 'YES' ELSE 'NO' END AS is_updatable
FROM amp_columns c JOIN amp_relations r ON r.oid = relation JOIN amp_schemas s ON s.oid = namespace
    JOIN amp_types t ON t.oid = type_oid
WHERE kind IN ('r', 'v');

CREATE VIEW table_constraints AS
SELECT current_database()::name AS constraint_catalog, s.name AS constraint_schema, c.name AS constraint_name,
    current_database()::name AS table_catalog, s.name AS table_schema, r.name AS table_name,
    CASE c.kind WHEN 'p' THEN 'PRIMARY KEY' WHEN 'u' THEN 'UNIQUE' ELSE 'CHECK' END AS constraint_type,
    'NO' AS is_deferrable, 'NO' AS initially_deferred, 'YES' AS enforced
FROM amp_constraints c JOIN amp_relations r ON r.oid = relation JOIN amp_schemas s ON s.oid = c.namespace;

CREATE VIEW key_column_usage AS
SELECT current_database()::name AS constraint_catalog, s.name AS constraint_schema, c.name AS constraint_name,
    current_database()::name AS table_catalog, s.name AS table_schema, r.name AS table_name,
    k.name AS column_name, number::integer AS ordinal_position, NULL::integer AS position_in_unique_constraint
FROM amp_constraints c JOIN amp_relations r ON r.oid = c.relation JOIN amp_schemas s ON s.oid = c.namespace
    JOIN amp_columns k ON k.relation = index_oid;

CREATE VIEW constraint_column_usage AS
SELECT current_database()::name AS table_catalog, s.name AS table_schema, r.name AS table_name,
    k.name AS column_name, current_database()::name AS constraint_catalog, s.name AS constraint_schema,
    c.name AS constraint_name
FROM amp_constraints c JOIN amp_relations r ON r.oid = c.relation JOIN amp_schemas s ON s.oid = c.namespace
    JOIN amp_columns k ON k.relation = c.relation AND number = ANY (numbers);

CREATE VIEW check_constraints AS
SELECT current_database()::name AS constraint_catalog, s.name AS constraint_schema, c.name AS constraint_name,
    SUBSTR(definition, 7) AS check_clause
FROM amp_constraints c JOIN amp_schemas s ON s.oid = namespace WHERE kind = 'c';

-- ampdb has no foreign keys.
CREATE VIEW referential_constraints AS
SELECT '' AS constraint_catalog, '' AS constraint_schema, '' AS constraint_name,
    '' AS unique_constraint_catalog, '' AS unique_constraint_schema, '' AS unique_constraint_name,
    '' AS match_option, '' AS update_rule, '' AS delete_rule
WHERE FALSE;
