"""Documents and pictures that the tests make for themselves. Each loads only its own library."""

import base64
import datetime
import io
import json
import zipfile
from email.message import EmailMessage

from PIL import Image


def saved(save, **options):
    file = io.BytesIO()
    save(file, **options)
    return file.getvalue()


def picture(size=(60, 40), format="PNG", orientation=None):
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    return saved(Image.new("RGB", size, "teal").save, format=format, exif=exif)


def size_of(image):
    return Image.open(io.BytesIO(base64.b64decode(image))).size


def pdf(*pages, password=None):
    """A page that is None is a scan."""
    import fpdf

    made = fpdf.FPDF()
    made.set_font("helvetica")
    if password:
        made.set_encryption(owner_password="owner", user_password=password)
    for text in pages:
        made.add_page()
        if text is None:
            made.image(io.BytesIO(picture()), x=0, y=0, w=210, h=297)
        else:
            made.cell(text=text)
    return bytes(made.output())


def word():
    import docx

    made = docx.Document()
    paragraph = made.add_paragraph("The lease ends in May.")
    made.add_comment(paragraph.runs, text="Check this date", author="Legal")
    return saved(made.save)


def workbook():
    import openpyxl
    from openpyxl.utils.datetime import CALENDAR_MAC_1904

    made = openpyxl.Workbook()
    made.epoch = CALENDAR_MAC_1904
    made.active.append(["Rent", 1200])
    made.create_sheet("Due").append(["Paid", datetime.date(2024, 3, 9)])
    return saved(made.save)


def slides():
    import pptx

    made = pptx.Presentation()
    slide = made.slides.add_slide(made.slide_layouts[0])
    slide.shapes.title.text = "Plan"
    slide.notes_slide.notes_text_frame.text = "Pause for questions"
    return saved(made.save)


def open_document():
    body = """<o:document-content xmlns:o="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
    xmlns:t="urn:oasis:names:tc:opendocument:xmlns:text:1.0"><o:body><o:text>
    <t:p>Minutes of the choir</t:p></o:text></o:body></o:document-content>"""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.text")
        archive.writestr("content.xml", body)
    return file.getvalue()


def mail():
    made = EmailMessage()
    made["Subject"] = "Grüße"
    made.set_content("See the invoice.")
    made.add_alternative("<p>See the <a href='https://shop.example/1'>invoice</a>.</p>", "html")
    made.add_attachment(pdf("Total 418 euros"), "application", "pdf", filename="invoice.pdf")
    return made.as_bytes()


def notebook():
    plot = {"data": {"image/png": base64.b64encode(picture()).decode()}}
    cell = {"cell_type": "code", "source": ["print(6 * 7)"], "outputs": [{"text": "42\n"}, plot]}
    return json.dumps({"cells": [cell]}).encode()


def bomb():
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("word/document.xml", "w") as part,
    ):
        for _ in range(510):
            part.write(bytes(1_000_000))
    return file.getvalue()
