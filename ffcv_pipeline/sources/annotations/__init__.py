"""What the formats of objects and masks share: outlines, fields, class numbers and the rule for EXIF rotation."""
