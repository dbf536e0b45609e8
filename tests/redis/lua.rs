//! The script on Lua 5.4, which Dragonfly has. Redis and Valkey have 5.1.

use libtest_mimic::{Completion, Trial};
use std::process::Command;

/// Enough of a server for the script. As a real one would, it refuses an expiry that is not a whole number. Each
/// run prints the verdict, the tokens and the whole tokens left of each step.
const SERVER: &str = "
    local values = { b = '2 -3 500000 1000000 1800000000000000 20' }
    local function call(command, key, value, option, expiry)
      if command == 'TIME' then return { '1800000000', tostring(MICROS) } end
      if command == 'GET' then return values[key] or false end
      assert(option ~= 'PX' or expiry:match('^%d+$'), expiry)
      values[key] = value
      return { ok = 'OK' }
    end
    redis, struct = { call = call, pcall = call }, { pack = string.pack, unpack = string.unpack }
    local function run(micros, ...)
      MICROS, KEYS, ARGV = micros, { 'a', 'b' }, {}
      for place, text in ipairs { ... } do
        local words = {}
        text:gsub('%S+', function(word) words[#words + 1] = word end)
        ARGV[place] = string.pack('<Bddddddc1BHddd', words[2] == 'j' and 1 or 0, table.unpack(words, 3)) .. words[1]
      end
      local reply, place, words = assert(load(os.getenv('SCRIPT')))(), 9, {}
      while place <= #reply do
        local verdict, tokens, value
        verdict, tokens, value, place = string.unpack('<Bds2', reply, place)
        place = verdict == 5 and select(2, string.unpack('<s2', reply, place)) or place
        words[#words + 1] = string.format('%d %d %d', verdict, tokens, (string.unpack('<d', value, 30)))
      end
      print(table.concat(words, ', '))
    end
    local large = 'take - 1000000000000000 1 0 0 0 7 r 0 0 999999999999989 86400000000 1000000000000000'
    run(0, 'take - 2 1 0 0 0 7 r 0 0 3 1000000 3', 'check - 0 1 0 0 0 7 r 0 0 10 1000000 20')
    run(0, 'charge j 0 1 4 0 0 7 r 0 0 3 1000000 3', 'reset - 0 1 0 0 0 7 r 0 0 10 1000000 20')
    run(100001, 'undo - 2 1 0 1800000000000000 0 7 r 0 0 3 1000000 3', large)
    run(100002, 'give - 5 1 0 0 0 7 r 0 0 3 1000000 3', large)
    run(100003, 'take - 1 1 0 0 0 7 s 0 0 3 1000000 3', 'look - 0 1 0 0 0 7 f 0 0 7 1000000 7')
    run(100004, 'take - 2 1 0 0 0 7 c 20 420 7 2678400000000 7', 'pause - 9 1 0 0 0 7 u 0 0 0 1000000 0')
    run(100005, 'add - 2 1 0 1800000000100003 0 7 s 0 0 3 1000000 3', 'take - 1 1 0 0 0 7 t 0 0 0 1000000 5')
    values = {}
    local waits = ' 40 9000000 7 '
    run(0, 'take - 2 4 0' .. waits .. 'r 0 0 3 1000000 3', 'take - 2 4 0' .. waits .. 's 0 0 3 1000000 3')
    run(1, 'leave - 2 1 41 1800000001000000 0 7 r 0 0 3 1000000 3', 'turn - 2 1 42 0 0 7 s 0 0 3 1000000 3')
    run(2, 'take - 1 3 0' .. waits .. 'r 0 0 4 1000000 3', 'hold - 1 5 1 0 9000000 7 t 0 0 0 1000000 4')";

pub fn trials() -> Vec<Trial> {
    vec![Trial::ignorable_test("the_script_runs_on_lua_5_4", || {
        let mut lua = Command::new("lua5.4");
        lua.args(["-e", SERVER]).env("SCRIPT", crate::script::SOURCE);
        let Ok(output) = lua.output() else {
            return Ok(Completion::ignored_with("lua5.4 is not installed"));
        };
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).lines().collect::<Vec<_>>(),
            [
                "0 2 1, 1 0 -3",
                "0 4 -3, 0 0 20",
                "0 2 -1, 0 1000000000000000 0",
                "0 4 3, 1 0 11574",
                "0 1 2, 0 0 0",
                "0 2 4, 0 0 34722",
                "3 2 2, 1 0 5",
                "5 2 1, 5 2 1",
                "0 0 1, 0 2 -1",
                "5 0 1, 0 3 -1",
            ]
        );
        Ok(Completion::Completed)
    })]
}
