"""The Lua scripts that claim and acknowledge batches.

At maxmemory, Redis rejects a script whose first write may allocate memory, so each script's first write is a delete.
"""

# The consumer group whose last delivered id is the last entry that Lookback has claimed from a stream.
CURSOR_GROUP = "lookback-cursor"

_STREAM_FUNCTIONS = f"""
local cursor_group = '{CURSOR_GROUP}'

local function get_last_delivered_ids(key)
  local ids = {{}}
  for _, fields in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    local group = {{}}
    for i = 1, #fields, 2 do group[fields[i]] = fields[i + 1] end
    ids[group['name']] = group['last-delivered-id']
  end
  return ids
end

-- Pads both parts of a stream id, because Lua numbers cannot represent 64-bit integers.
local function to_sort_key(id)
  return (id:gsub('%d+', function(digits) return string.rep('0', 20 - #digits) .. digits end))
end

-- Deletes the entries before the first that any consumer group has not read or has not acknowledged.
local function trim_stream(key)
  local min_id
  for name, last_delivered_id in pairs(get_last_delivered_ids(key)) do
    local unread_entry = redis.call('XRANGE', key, '(' .. last_delivered_id, '+', 'COUNT', 1)[1]
    local pending_entry = redis.call('XPENDING', key, name, '-', '+', 1)[1]
    for _, entry in pairs({{unread_entry, pending_entry}}) do
      if not min_id or to_sort_key(entry[1]) < to_sort_key(min_id) then min_id = entry[1] end
    end
  end
  redis.call('XTRIM', key, min_id and 'MINID' or 'MAXLEN', min_id or 0)
end
"""

# Atomically moves a bounded batch from the queue to the hash of pending batches, so that a crash cannot lose it. The
# queue is trimmed last, because a failed script is not rolled back. A batch is a MessagePack array, which Lua builds
# much faster than a concatenated string. Its token is "CLAIM_TIME:MESSAGE_COUNT:UUID".
_CLAIM_BATCH_BODY = """
local queue_key, pending_key, claimed_at_key, emptied_at_key = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local max_records, max_bytes = tonumber(ARGV[2]), tonumber(ARGV[3])
local is_stream = redis.call('TYPE', queue_key).ok == 'stream'
local now = redis.call('TIME')[1]
local bodies, record_count, byte_count, last_id, page_size = {}, 0, 0, nil, 4
redis.call('HDEL', pending_key, '')
if is_stream then
  last_id = get_last_delivered_ids(queue_key)[cursor_group]
  if not last_id then
    last_id = '0-0'
    redis.call('XGROUP', 'CREATE', queue_key, cursor_group, last_id)
  end
end
while record_count < max_records and byte_count < max_bytes do
  local page
  if is_stream then
    page = redis.call('XRANGE', queue_key, '(' .. last_id, '+', 'COUNT', page_size)
  else
    page = redis.call('LRANGE', queue_key, record_count, record_count + page_size - 1)
  end
  if #page == 0 then
    redis.call('SET', emptied_at_key, now)
    break
  end
  for i = 1, #page do
    local body = page[i]
    if is_stream then
      local fields = body[2]
      last_id = body[1]
      if #fields == 2 and fields[1] == 'record' then
        body = fields[2]
      else
        local record = {}
        for j = 1, #fields, 2 do record[fields[j]] = fields[j + 1] end
        body = cjson.encode(record)
      end
    end
    record_count = record_count + 1
    bodies[record_count], byte_count = body, byte_count + #body
    if byte_count >= max_bytes then break end
  end
  page_size = math.min(
    max_records - record_count, 1000, math.ceil((max_bytes - byte_count) / (byte_count / record_count + 1))
  )
end
if record_count == 0 then
  if is_stream then trim_stream(queue_key) end
  return false
end
local token = now .. ':' .. record_count .. ':' .. ARGV[1]
local batch = cmsgpack.pack(bodies)
redis.call('ZADD', claimed_at_key, now, token)
redis.call('HSET', pending_key, token, batch)
if is_stream then
  redis.call('XGROUP', 'SETID', queue_key, cursor_group, last_id)
  trim_stream(queue_key)
else
  redis.call('LTRIM', queue_key, record_count, -1)
end
return {token, batch}
"""
CLAIM_BATCH = _STREAM_FUNCTIONS + _CLAIM_BATCH_BODY
# Claims one batch whose lease has expired, and resets its claim time so that other workers skip it for another lease.
RECLAIM_BATCH = """
local pending_key, claimed_at_key = KEYS[2], KEYS[3]
local now = redis.call('TIME')[1]
local token = redis.call('ZRANGEBYSCORE', claimed_at_key, '-inf', '(' .. (now - ARGV[1]), 'LIMIT', 0, 1)[1]
if not token then return false end
redis.call('ZREM', claimed_at_key, token)
local batch = redis.call('HGET', pending_key, token)
if not batch then return false end
redis.call('ZADD', claimed_at_key, now, token)
return {token, batch}
"""
# Takes the four keys of each of several queues. Returns, for each, whether it or a pending batch exists.
POLL_QUEUES = """
local now, flags = redis.call('TIME')[1], {}
for i = 1, #KEYS, 4 do
  local key_count = redis.call('EXISTS', KEYS[i], KEYS[i + 1])
  flags[#flags + 1] = key_count
  if key_count == 0 then
    redis.call('DEL', KEYS[i + 2])
    redis.call('SET', KEYS[i + 3], now)
  end
end
return flags
"""
# A script, because Redis rejects MULTI at maxmemory.
ACKNOWLEDGE_BATCH = "redis.call('HDEL', KEYS[2], ARGV[1]); redis.call('ZREM', KEYS[3], ARGV[1])"
