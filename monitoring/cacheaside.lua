#!lua flags=no-writes,allow-stale
-- For redis_exporter's -script option, without which it drops a module's INFO fields.
-- Each field becomes redis_script_values{key="cacheaside_..."}.
-- The flags let it run on replicas, out of memory and during a write pause.
local fields = {}
for name, value in redis.call('INFO', 'cacheaside'):gmatch('(cacheaside_[%w_]+):(%d+)') do
    table.insert(fields, name)
    table.insert(fields, value)
end
local loaded = #fields > 0 and '1' or '0'
table.insert(fields, 'cacheaside_loaded')
table.insert(fields, loaded)
return fields
