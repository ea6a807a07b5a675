//! Tokens: a reply costs the same however it is cut, and is never free. What it says in its content
//! changes nothing. A request that is changed stays the same request.
#![no_main]

use ocx_core::budget::{Estimate, Meter, Route};
use ocx_core::config::Api;
use ocx_protocol::report::Tokens;
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(init: seed(), |input: &[u8]| {
    if let [piece, bytes @ ..] = input {
        check_reply(usize::from(*piece) + 1, bytes);
        check_request(bytes);
    }
});

fn seed() {
    ocx_fuzz::seed([
        r#"1{"usage":{"prompt_tokens":7,"completion_tokens":3,"total_tokens":10},"a":["\"}"]}"#,
        r#"2{"stream":true,"max_tokens":5,"n":2,"stream_options":{"include_usage":false}} "#,
        "3event: a\r\ndata: {\"type\":\"message_start\",\"message\":{\"usage\":{\"input_tokens\":1}}}\r\n\r\n\
         data: {\"usage\":{\"iterations\":[{\"output_tokens\":2}]}}\n\ndata: {\"type\":\"message_stop\"}\n\n",
        "4data: {\"response\":{\"usage\":{\"input_tokens\":1}},\"type\":\"response.completed\"}\n\ndata: [DONE]\n",
    ]);
}

fn cost(api: Api, piece: usize, reply: &[u8]) -> Tokens {
    let mut meter = Meter::new(api, Estimate { input: 1, output: 1 });
    reply.chunks(piece).for_each(|piece| meter.feed(piece));
    meter.end();
    meter.charge()
}

fn check_reply(piece: usize, bytes: &[u8]) {
    let content: Value =
        serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into());
    let usage = json!({"input_tokens": 70, "output_tokens": 30});
    let reply = json!({"content": content, "usage": usage, "output": content});
    let stream = format!("data: {{\"response\": {reply}}}\n\ndata: {{\"delta\": {content}}}\n\n");
    for api in [Api::Anthropic, Api::OpenAi] {
        let whole = cost(api, usize::MAX, bytes);
        assert!(whole.total() > 0);
        assert_eq!(cost(api, piece, bytes), whole);
        for reply in [&reply.to_string(), &stream] {
            assert_eq!(cost(api, piece, reply.as_bytes()), Tokens::reported(70, 30));
        }
    }
}

fn check_request(bytes: &[u8]) {
    let mut sent = bytes.to_vec();
    let Ok(estimate) = Route::Completions.prepare(&mut sent) else { return };
    assert!(estimate.input > 0 && estimate.output > 0);
    let Ok(mut asked) = serde_json::from_slice::<Value>(bytes) else { return };
    assert_ne!(asked["background"], true);
    // serde reads `[true]` as that object. An upstream that does not gives no usage, which is not free.
    if asked["stream_options"].is_array() {
        return;
    }
    if asked["stream"] == true && asked["stream_options"]["include_usage"] != true {
        asked["stream_options"] = json!({"include_usage": true});
    }
    assert_eq!(serde_json::from_slice::<Value>(&sent).unwrap(), asked);
}
