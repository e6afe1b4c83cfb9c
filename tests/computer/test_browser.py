"""What the Browser tool can do, in real Chromium."""

import pytest
from tests.computer.sites import Page, deny

pytestmark = pytest.mark.heavy

FORM = """<title>Order</title><h1>Your order</h1>
<form method=post action=/order>
  <div><span>Name</span> <input name=name></div>
  <label>Size <select name=size><option value=s>Small<option value=l>Large, 15 EUR</select></label>
  <label><input type=checkbox name=gift> Gift wrap</label>
  <textarea name=note aria-label=Note></textarea>
  <input type=hidden name=token value=t0k3n>
  <button>Weiter</button>
</form>"""
SHOP = """<title>Shop</title><p>Total: 12 EUR</p>
<div id=go style="width:40px" onclick="
  fetch('/charge', {method: 'POST', body: JSON.stringify({amount: 12})})
    .then(() => out.textContent = 'Paid', () => out.textContent = 'Failed')">
  <svg width=24 height=24><circle cx=12 cy=12 r=10 /></svg></div><p id=out></p>"""


async def test_a_form_is_filled_and_sent_only_once_the_owner_has_seen_its_values(browser, site):
    site.pages["/"] = FORM
    assert (await browser.open(site.url)).splitlines() == [
        f'Page "Order" at {site.url}/',
        "# Your order",
        "Name",
        'textbox "Name" [ref=e1]',
        'select "Size" [ref=e2] = "Small" of "Small", "Large, 15 EUR"',
        'checkbox "Gift wrap" [ref=e3]',
        'textbox "Note" [ref=e4]',
        'button "Weiter" [ref=e5]',
    ]
    typed = await browser("type", ref="e1", text="Ada")
    assert typed.splitlines()[1:] == ['+ textbox "Name" [ref=e1] = "Ada"']
    await browser("select", ref="e2", text="large")
    await browser("click", ref="e3")
    await browser("type", ref="e4", text="one\ntwo")
    assert browser.asked == []

    assert "not_approved" in await browser("click", ref="e5", owner=deny)
    assert "not_approved" in await browser("press", ref="e1", text="Enter", owner=deny)
    assert site.changes == []

    def owner(request):
        assert site.changes == []
        return "allow"

    assert "Thank you." in await browser("click", ref="e5", owner=owner)
    (request,) = browser.asked
    assert request["always"] is None
    for part in (site.url, '"Weiter"', '"Ada"', "Large", "t0k3n", "/order"):
        assert part in request["summary"]
    (sent,) = site.changes
    assert sent.body == "name=Ada&size=l&gift=on&note=one%0D%0Atwo&token=t0k3n"


async def test_an_icon_that_pays_is_held_by_its_effect(browser, site):
    site.pages["/"] = SHOP
    await browser.open(site.url)
    icon = browser.ref("clickable")
    denied = await browser("click", ref=icon, owner=deny)
    assert "Nothing was sent" in denied
    assert "+ Failed" in denied
    assert site.changes == []
    assert "+ Paid" in await browser("click", ref=icon)
    assert f'POST {site.url}/charge\n  amount: "12"' in browser.summaries
    assert len(site.changes) == 1


async def test_downloads_and_uploads_use_the_workspace(browser, site, duo):
    site.pages["/"] = """<a href=/report>Report</a>
      <form method=post action=/in enctype=multipart/form-data>
      <input type=file name=doc aria-label=Document><button>Go</button></form>"""
    attachment = ("Content-Disposition", 'attachment; filename="report.csv"')
    site.pages["/report"] = Page("a,b\n", headers=(attachment,))
    await browser.open(site.url)
    assert "Downloaded" in await browser("click", ref=browser.ref("Report"))
    await browser("click", ref=browser.ref("Report"))
    for name in ("report.csv", "report (2).csv"):
        assert (duo.home.workspace / name).read_text() == "a,b\n"

    field = browser.ref("Document")
    assert "outside_reach" in await browser("upload", ref=field, text=str(duo.home.log))
    await browser("upload", ref=field, text="report.csv")
    assert "report.csv (4 bytes)" in browser.summaries
    await browser("click", ref=browser.ref('"Go"'))
    assert "a,b" in site.changes[0].body


async def test_frames_and_pages_built_by_script(browser, site, other_site):
    inner = other_site.url.replace("127.0.0.1", "localhost")
    other_site.pages["/"] = "<button onclick=\"this.after('Rang')\">Bell</button>"
    site.pages["/"] = f"""<iframe src="{inner}/" title=Door></iframe><div id=app></div><script>
      fetch('/data').then((answer) => answer.text()).then((text) => {{
        const root = app.attachShadow({{mode: 'closed'}});
        root.innerHTML = `<span>${{text}}</span>`;
        root.firstChild.addEventListener('click', () => setTimeout(() => root.append('Late'), 700));
      }})</script>"""
    site.pages["/data"] = "Lamp"
    seen = await browser("open", url=site.url, say=f"Use {site.url} and {other_site.url}")
    assert 'frame "Door" [ref=e1]\n button "Bell"' in seen
    assert "Rang" in await browser("click", ref=browser.ref("Bell"))
    assert "+ Late" in await browser("click", ref=browser.ref('clickable "Lamp"'))


async def test_tabs_dialogs_and_going_back(browser, site):
    site.pages["/"] = """<a href=/two>Next</a> <a href=/two target=_blank>Aside</a>
      <button onclick="alert('Hello'); out.textContent = prompt('Who?')">Greet</button><p id=out>"""
    site.pages["/two"] = "<title>Two</title>Second"
    await browser.open(site.url)
    asking = await browser("click", ref=browser.ref("Greet"))
    assert 'The page said: "Hello"' in asking
    assert 'dialog "Who?"' in asking
    assert "dialog_open" in await browser("click", ref=browser.ref("Next"))
    assert "+ Ada" in await browser("type", ref="answer", text="Ada")
    assert "new tab" in await browser("click", ref=browser.ref("Aside"))
    assert '2: "Two"' in await browser("tabs")
    assert "Greet" in await browser("close")
    assert "Second" in await browser("click", ref=browser.ref("Next"))
    assert "Greet" in await browser("back")


async def test_a_long_page_is_paged_searched_and_scrolled(browser, site):
    rows = "".join(f"<p id=p{n}>Paragraph {n} of the long page.</p>" for n in range(3000))
    site.pages["/"] = f"<a href=#p2000>Jump</a>{rows}<p>[ref=e1] button</p>"
    first = await browser.open(site.url)
    assert len(first) < 5300
    assert "of 3002. For more, look with line=" in first
    assert "1502: Paragraph 1500 " in await browser("look", text="paragraph 1500 ")
    assert "(ref=e1] button" in await browser("look", line=3000)
    jumped = await browser("click", ref="e1")
    assert "Paragraph 2000 " in jumped
    assert len(jumped) < 1500
    assert "Paragraph 2030 " in await browser("scroll", text="down")


async def test_the_mouse_reaches_drawings_and_things_to_drag(browser, site):
    site.pages["/"] = """<body style=margin:0>
      <svg width=200 height=100 onclick="out.textContent = `Hit ${event.pageX},${event.pageY}`">
      <circle cx=50 cy=40 r=10 fill=red /></svg><p draggable=true>Card</p>
      <p onclick=0 ondragover=event.preventDefault() ondrop="this.append('!')">Tray</p>
      <style>#menu a {display: none} #menu:hover a {display: block}</style>
      <div id=menu>More<a href=/x>Hidden</a></div><p id=out></p>"""
    assert "circle [ref=e2] #ff0000 at 50,40 size 20x20" in await browser.open(site.url)
    assert "Hit 120,30" in await browser("click", text="120,30")
    assert "Tray!" in await browser("drag", ref=browser.ref("Card"), text=browser.ref("Tray"))
    assert 'link "Hidden"' in await browser("hover", text="More")
