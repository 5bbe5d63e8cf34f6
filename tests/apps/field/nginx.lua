-- For wrk: compares every reply with the file, and prints how many were right and how many were not.
local threads = {}
local page = io.open("/tmp/site/index.html"):read("*a")
right, wrong = 0, 0

function setup(thread)
    table.insert(threads, thread)
end

function response(status, _, body)
    if status == 200 and body == page then right = right + 1 else wrong = wrong + 1 end
end

function done(summary)
    local errors = summary.errors
    wrong = errors.connect + errors.read + errors.write
    for _, thread in ipairs(threads) do
        right, wrong = right + thread:get("right"), wrong + thread:get("wrong")
    end
    print("replies " .. right .. " " .. wrong)
end
