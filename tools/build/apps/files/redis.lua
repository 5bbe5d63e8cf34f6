-- Fills or checks the benchmark's data. The arguments are 'fill' or 'sum', the number of keys, and
-- the bytes in a value. A value is a 32-bit counter, then zeros, then its key's number.
-- The benchmark sends this between double quotes, so it must hold none.
local action, keys, last_word = ARGV[1], tonumber(ARGV[2]), 8 * (ARGV[3] - 4)
local sum = 0
for number = 0, keys - 1 do
    local key = string.format('key:%012d', number)
    if action == 'fill' then
        redis.call('BITFIELD', key, 'SET', 'u32', last_word, number + 1)
    else
        local words = redis.call('BITFIELD_RO', key, 'GET', 'u32', 0, 'GET', 'u32', last_word)
        assert(words[2] == number + 1, key .. ' is missing or wrong')
        sum = sum + words[1]
    end
end
return action == 'fill' and redis.call('DBSIZE') or sum
