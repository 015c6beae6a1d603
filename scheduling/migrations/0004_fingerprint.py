from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0003_lags_and_habits"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="fingerprint",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Of its submission, if that had a key.",
                max_length=64,
            ),
        ),
    ]
