//! Headless Chromium shows the image's status page, through a forwarded port.

use rustix::process::Signal;
use serde_json::json;

use crate::browser::{Browser, PHONE_PIXELS};
use crate::support::{Sandbox, trials, wait_until};

trials!(the_page_is_live_and_keeps_a_name_as_text);

const NAME: &str = r#"</script><img src=x onerror="document.title=1"> &lt; \n"#;
const EXPORTS: &str = "allow=192.168.77.1 export.scratch=ram:2M,ro export.lost=serial:<b>";

fn the_page_is_live_and_keeps_a_name_as_text() {
    let sandbox = Sandbox::new();
    let mut browser = Browser::start(&sandbox);
    // The step only keeps the run going.
    let scenario = format!(
        "host = {{ ip = '192.168.77.1/24', forward = ['127.0.0.1:0=image:80'] }}
         node.image = {{ os = 'bareib', args = '''ip=192.168.77.2/24 name='{NAME}' {EXPORTS}''' }}
         step = [{{ expect = 'never printed', timeout = '10m' }}]"
    );
    let mut run = sandbox.start(&mut sandbox.scenario(&scenario));
    let address = run.forwarded("image:80");
    wait_until("the nodes are ready", || run.read("stdout").contains("ready\n"));

    browser.call("Page.navigate", json!({ "url": format!("http://{address}/") }));
    browser.wait_for("document.querySelector('#state')?.innerText == 'critical'");
    assert_eq!(browser.text("h1"), NAME);
    assert_eq!(browser.evaluate("document.title"), NAME);
    assert_eq!(browser.evaluate("document.querySelectorAll('img, h1 *, td *').length"), 0);
    assert!(browser.text("#about").contains("ConnectX-3"));
    assert!(browser.text("#link").contains("192.168.77.2/24"));
    let exports = browser.text("#exports");
    assert!(exports.contains("scratch\tram:2M\t2 MiB\tread-only, volatile\t0\t"), "{exports}");
    assert!(exports.contains("serial:<b>\t–\tnot served: there is no such drive"), "{exports}");
    assert!(browser.text("#reasons").contains("Export lost: "));
    assert_eq!(browser.evaluate("document.querySelector('#gauges').checkVisibility()"), false);
    browser.evaluate("document.querySelector('details').open = true");
    assert!(browser.text("#neighbours").contains("192.168.77.1\t"));
    assert_eq!(browser.evaluate("document.querySelectorAll('.alert:not([hidden])').length"), 0);

    // The page's own requests are traffic enough to plot.
    browser.wait_for("document.querySelector('#tx-line').getTotalLength() > 2");
    browser.wait_for("/^[1-9].*bit.s$/.test(document.querySelector('#rx-rate').innerText)");

    assert_eq!(browser.evaluate("fetch('missing').then((response) => response.status)"), 404);
    browser.wait_for("document.querySelector('#drops').innerText.includes('http_refused\\t1\\t')");

    let backgrounds = ["light", "dark"].map(|scheme| {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        browser.call("Emulation.setEmulatedMedia", json!({ "features": features }));
        browser.save_screenshot(&format!("monitor-{scheme}.png"));
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);

    browser.set_width(PHONE_PIXELS);
    browser.save_screenshot("monitor-phone.png");
    browser.assert_nothing_is_clipped();

    let make_markup = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }";
    assert_eq!(browser.evaluate(make_markup), "TypeError", "the policy forbids making markup");

    run.signal(Signal::TERM);
    run.finish();
    browser.wait_for("document.querySelector('#silence').checkVisibility()");
    assert!(browser.text("#silence").starts_with("The node is not answering."));
    assert_eq!([browser.text("#state"), browser.text("h1")], ["no answer", NAME]);

    // No answer can cross a link that is down, so the page is handed one, as from a bare `Source`.
    let link = "{ up: false, reason: '<i>no cable' }";
    browser.evaluate(&format!(
        "show({{ ...last.status, verdict: null, events: null, link: {link} }})"
    ));
    assert_eq!(browser.text("#reasons").trim(), "The link is down: <i>no cable");
}
